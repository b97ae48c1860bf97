"""An SMTP server on loopback."""

import asyncio
import email
import email.policy
import re
from contextlib import asynccontextmanager

from tests.harness.waiting import eventually


class Mailbox:
    """Keeps each letter, and the path of any one-time link. While closed, it refuses callers."""

    def __init__(self):
        self.letters, self.links = [], asyncio.Queue()
        self.is_open, self.refusals = True, 0
        #: What makes a marketplace send its mail here.
        self.settings = {}

    async def take(self, incoming, outgoing):
        self.refusals += not self.is_open
        outgoing.write(b"220 ready\r\n" if self.is_open else b"421 later\r\n")
        while (line := await incoming.readline()) and not line.upper().startswith(b"QUIT"):
            if line.upper().startswith(b"DATA"):
                outgoing.write(b"354 go on\r\n")
                sent = await incoming.readuntil(b"\r\n.\r\n")
                letter = email.message_from_bytes(sent, policy=email.policy.default)
                self.letters.append(letter)
                if link := re.search(r"http://market\.example(/\S+/\S+)", letter.get_content()):
                    self.links.put_nowait((letter["To"], link[1]))
            outgoing.write(b"250 ok\r\n")
        outgoing.write(b"221 bye\r\n")
        outgoing.close()

    async def next_link(self, recipient, kind):
        await eventually(self.links.qsize)
        to, path = self.links.get_nowait()
        assert (to, path.split("/")[1]) == (recipient, kind)
        return path

    async def letter(self, recipient, subject):
        def found():
            return [e for e in self.letters if e["To"] == recipient and subject in e["Subject"]]

        await eventually(found)
        return found()[-1].get_content()


@asynccontextmanager
async def mail_server():
    mailbox = Mailbox()
    async with await asyncio.start_server(mailbox.take, "127.0.0.1") as smtp:
        mailbox.settings = {
            "smtp_url": f"smtp://127.0.0.1:{smtp.sockets[0].getsockname()[1]}",
            "public_url": "http://market.example",
            "mail_from": "Piecework <desk@market.example>",
        }
        yield mailbox
