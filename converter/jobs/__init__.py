"""Plans, parts and assembly: how a conversion is cut up, run, resumed and published."""
