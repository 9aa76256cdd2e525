"""Times roideploy's operators beside whichever peers are installed."""
