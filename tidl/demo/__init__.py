"""A small digit classifier in TI's format. tools/train_demo.py makes its two binaries."""

from pathlib import Path

NET_PATH = Path(__file__).with_name("digits_net.bin")
PARAM_PATH = Path(__file__).with_name("digits_param.bin")
CONFIG_PATH = Path(__file__).with_name("digits.txt")
