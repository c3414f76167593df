"""Training policies: recipes, transitions, and learning on the simulator."""
