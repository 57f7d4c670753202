"""The surfaces to a continuation, and the wiring behind them."""
