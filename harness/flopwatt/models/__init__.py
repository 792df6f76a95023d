"""What the forms of users' models share."""
