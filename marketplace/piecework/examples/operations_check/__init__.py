"""An operations check from four sellers: inspect a folder, judge, repair, and notify."""
