"""VESC motor controllers over UART or USB."""
