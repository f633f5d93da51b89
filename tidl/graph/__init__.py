"""The network, its operations and their arithmetic. Nothing here knows a file or a device."""
