"""Native kernels, buffers and threads. Nothing here imports the rest of tidl."""
