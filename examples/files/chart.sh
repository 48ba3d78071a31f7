#!/bin/sh
# Draws a CSV file of labels and numbers, under one line of headings, as an SVG bar chart.
awk -F, '
  NR > 1 { label[++rows] = $1; value[rows] = $2; if ($2 > most) most = $2 }
  END {
    printf "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"400\" height=\"%d\">\n", rows * 30
    for (row = 1; row <= rows; row++) {
      gsub(/&/, "\\&amp;", label[row]); gsub(/</, "\\&lt;", label[row])
      printf "<text y=\"%d\">%s</text>", row * 30 - 10, label[row]
      printf "<rect x=\"100\" y=\"%d\" width=\"%d\" height=\"20\"/>\n", row * 30 - 25, most ? 300 * value[row] / most : 0
    }
    print "</svg>"
  }' "$1"
