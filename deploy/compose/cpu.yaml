services:
  gateway: {}
