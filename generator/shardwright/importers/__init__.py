"""From a Hugging Face config to the `modules` of a manifest. What cannot be computed exactly is refused."""
