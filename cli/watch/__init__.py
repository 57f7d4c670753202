"""`pausemesh watch`: the `queue` of questions, the `keyboard`, and the `dialogue` about one question."""
