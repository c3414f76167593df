"""hil's own open protocol, for labs that write their inverter firmware. hil.dbc defines its frames."""
