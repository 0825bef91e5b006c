"""The picture language: vectors are drawn as pictures, and read back. See docs/picture-language.md."""
