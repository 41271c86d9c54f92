"""float64, computed in double-float: two float32 numbers for each value."""
