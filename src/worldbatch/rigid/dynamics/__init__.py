"""The stages of a physics step, each written for one world. `rigid.forward` orders them."""
