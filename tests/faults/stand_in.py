"""A provider that keeps its own bill, and breaks on request."""

import time

from support.provider import Provider, event, text_event, usage

from faults.programs import CAP

BREAKAGES = ["error", "reset", "garbage", "silence", "cut", "stall", "no-usage"]
# Less than the meter's estimate of the programs' prompt, as real input usually is.
INPUT = 40
TIMEOUT = 2


class StandIn(Provider):
    """Bills each call up to its cap, so that limits are pressed."""

    def __init__(self):
        super().__init__()
        self.script, self.breakage, self.bills = self.answer, None, []

    def answer(self, call):
        self.seen.clear()
        if not call.body:
            return
        breakage, is_stream = self.breakage, call.body["stream"]
        if call.path.startswith("/train"):
            # The meter would wait a quarter of an hour for a trainer's call.
            breakage = {"silence": "reset", "stall": "cut"}.get(breakage, breakage)
        output = min(call.cap, CAP)
        billed = {None: (INPUT, output), "error": (0, 0), "silence": (INPUT, output)}.get(breakage, (INPUT, 0))
        self.bills.append({"path": call.path, "tokens": billed, "breakage": breakage})
        match breakage:
            case "error":
                call.reply({"error": "overloaded"}, 529)
            case "reset":
                call.reset()
            case "garbage":
                call.write(b"not HTTP\r\n\r\n")
            case "silence":
                self.hang(call)
            case "no-usage" if not is_stream:
                call.reply({"choices": [{"message": {"content": "word"}}]})
            case None if not is_stream:
                time.sleep(0.05)
                call.reply(usage(*billed))
            case _:
                call.stream(self.pieces(call, breakage, billed))

    def pieces(self, call, breakage, billed):
        for _ in range(3):
            yield text_event("word ")
            time.sleep(0.03)
        if breakage == "stall":
            self.hang(call)
        elif breakage == "cut":
            call.reset()
        elif not breakage:
            yield event(usage(*billed))
        yield b"data: [DONE]\n\n"

    @staticmethod
    def hang(call):
        """Until the meter gives up."""
        call.handler.rfile.read(1)
        call.reset()
