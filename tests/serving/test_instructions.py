from tests.support.credentials import new_key

SOURCE = """
plugin = Plugin(instructions="Use {0} with care.")
plugin.tool(lambda: "a", name="{0}", scopes=["{0}:read"])
"""


def test_a_caller_gets_the_instructions_of_the_plugins_that_it_may_use(serve):
    server = serve({name: SOURCE.format(name) for name in ("mail", "shop")})

    def instructions(**options):
        hello = server.client(**options).post("initialize", {"protocolVersion": "2025-11-25"}).json()
        discovered = server.client("stateless", **options).post("server/discover").json()
        return [reply.get("result", {}).get("instructions") for reply in (hello, discovered)]

    assert instructions() == ["# mail\n\nUse mail with care.\n\n# shop\n\nUse shop with care."] * 2
    assert instructions(token=new_key(server, "token", "shop:read").secret) == ["Use shop with care."] * 2
    assert instructions(token=new_key(server, "token", "shop:write").secret) == [None, None]
    assert instructions(token=None) == [None, None]
