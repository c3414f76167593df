"""Any CAN inverter that a DBC file and a signal map describe."""
