"""Other libraries' arrays in and out: pointer, strides, device, stream and allocation."""
