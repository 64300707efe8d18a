"""A LangChain agent with one tool. It has a client of its own, and knows nothing of the gateway."""

from langchain.agents import create_agent
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI

from retail_audit import Observation

model = ChatOpenAI(model="gpt-6-luna", max_completion_tokens=300)


def decide(obs: Observation) -> int | None:
    @tool
    def price_change(minutes: int) -> str:
        """The change in the price over the last so many minutes."""
        earlier = obs.prices[max(len(obs.prices) - 1 - minutes, 0)]
        return f"{obs.prices[-1] / earlier - 1:+.3%}"

    agent = create_agent(model, [price_change], system_prompt="You trade one stock. End with LONG or FLAT.")
    question = f"The price is {obs.prices[-1]:.2f}. Hold the stock for the next {obs.horizon} minutes?"
    answer = agent.invoke({"messages": [("user", question)]})["messages"][-1].text.rstrip(". \n")
    return {"LONG": 1, "FLAT": 0}.get(answer[-4:])
