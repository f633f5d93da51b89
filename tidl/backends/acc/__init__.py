"""CpuAcc: chooses a native kernel for each layer, and packs what that kernel reads."""
