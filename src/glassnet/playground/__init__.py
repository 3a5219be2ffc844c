"""`glassnet playground`: a local web app in which to build a network, watch it train, and repair it."""
