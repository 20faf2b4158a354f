"""Hold-out evaluation of one model: the split, metrics and plots of `nbperc fit`, and `nbperc predict`."""
