"""An action as a person reads it. The inbox, the card and the command line each draw this one reading."""
