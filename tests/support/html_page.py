"""A report, as a browser would read it."""

import base64
from html.parser import HTMLParser


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.addresses, self.texts = set(), [], []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, text):
        self.texts.append(text)

    def images(self, kind):
        own = (one for one in self.addresses if one.startswith(f"data:image/{kind}"))
        return [base64.b64decode(one.partition(",")[2]) for one in own]

    @property
    def plots(self):
        return self.images("png")
