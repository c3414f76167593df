"""CANopen drives with a CiA 402 torque mode."""
