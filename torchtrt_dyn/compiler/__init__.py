"""A traced graph in, a module that runs out. Start reading at `build`."""
