"""The data formats of spknet, C2AE and SeNoT-Net, and of the DCASE tasks behind them."""
