"""What rate this computer holds, and where a tick's time goes: `hil bench`."""
