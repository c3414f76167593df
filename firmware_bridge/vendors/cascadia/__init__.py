"""Cascadia Motion (Rinehart) PM, RM and Gen5 inverters."""
