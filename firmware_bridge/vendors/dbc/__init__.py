"""Any CAN inverter that a DBC file and a signal map describe."""

from firmware_bridge.can_import import import_can

import_can()  # before these modules import cantools
