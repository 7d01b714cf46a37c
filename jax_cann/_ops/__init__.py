"""One module for each operator: its public function, formula, derivative and aclnn call."""
