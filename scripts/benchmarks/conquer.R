# Usage: Rscript conquer.R FILE ROWS, where FILE holds doubles: y, then each column of x.
# Prints the columns, counted from 0, that cross-validated SCAD keeps. With no arguments it only starts up.
library(conquer)
arguments <- commandArgs(trailingOnly = TRUE)
if (length(arguments) == 0) quit()
values <- matrix(readBin(arguments[1], "double", file.size(arguments[1]) / 8), nrow = as.integer(arguments[2]))
set.seed(0)
fit <- conquer.cv.reg(values[, -1], values[, 1], tau = 0.5, penalty = "scad")
cat("\nkept:", which(fit$coeff.1se[-1] != 0) - 1)
