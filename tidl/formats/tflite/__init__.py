"""TFLite models. `schema` parses the file, `operators` turn each operator into layers."""
