"""An example of a user's package, whose classes the `custom.*` config keys can name."""
