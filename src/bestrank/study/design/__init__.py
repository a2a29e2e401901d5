"""From a params file to a frozen design: every choice that can change a number, made once."""
