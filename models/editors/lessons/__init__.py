"""What UnKE teaches for a fact: its answers, and the prompts that lead to each."""
