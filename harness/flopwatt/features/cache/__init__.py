"""`flopwatt cache`: the converted models that are kept between runs."""
