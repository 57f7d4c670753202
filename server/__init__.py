"""The doors to a continuation, and the wiring behind them."""
