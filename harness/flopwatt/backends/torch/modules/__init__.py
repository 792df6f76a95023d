"""Users' `nn.Module`s: loading, counting, exporting and calling them."""
