"""The quantizers and quantized weights of each library, as TensorRT takes them."""
