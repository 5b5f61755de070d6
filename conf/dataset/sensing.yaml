# @package _global_
defaults:
  - override /problem: awareness
  - override /protocol: null

dataset:
  _target_: gridfd.awareness.game.Sensing
  stay: 0.8
  coupling: 0.0 # the correlation of a grid channel with its communication partner
