"""An operator's work on a whole store: retention, verification, export and import."""
