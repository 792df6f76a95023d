"""An exchange of data between several devices."""
