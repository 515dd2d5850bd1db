"""Jobs: a conversion cut into parts that any machine can do, and the engines that hand them out."""
