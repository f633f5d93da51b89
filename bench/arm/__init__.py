"""Instructions of one frame on emulated Arm CPUs. docs/arm.md gives the method."""
