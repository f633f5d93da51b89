"""`tidl.model_import`: a float model as TI's two binaries."""
