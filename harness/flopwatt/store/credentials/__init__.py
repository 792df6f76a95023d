"""Decides how to sign in to each cloud, before anything is sent.

obstore does the signing in, but must not choose the credentials: when they are missing or
incomplete, it asks the cloud's metadata service. Its Python providers for Google and Azure are not
used, since they need packages that flopwatt does not install.
"""
