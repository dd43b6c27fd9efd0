"""From a name, a folder or an object to a `models.base.Model`."""
