# @package _global_
# The dataset selects the problem, which defines `fusion=` and `experiment=smoke`.
