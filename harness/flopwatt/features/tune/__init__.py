"""`flopwatt tune`: the settings that give the most, per second or per joule."""
