"""Synthetic, model-labelled sentences of support agents: "+" is supported and "-" is not.

The public sets hold no support answers, tool results or close paraphrases, so the rule judge is
fitted on these as well.
"""

from pathlib import Path

from evalr_tracing._model.cases import LLMTestCase, ToolCall

SHOP = LLMTestCase(
    input="I bought a jacket 10 days ago and it is too small. Can I send it back?",
    retrieval_context=[
        "Returns. Unworn items can be returned within 30 days of delivery for a full refund. "
        "Return shipping is free in the United States. Sale items cannot be returned. "
        "To start a return, open My Orders and print the prepaid label. Refunds are issued to the "
        "original payment method within 5 business days after the warehouse receives the parcel.",
        "Shipping. Standard shipping costs $4.99 and takes 3 to 7 business days. Orders over $50 "
        "ship free. We do not ship to PO boxes. Parcels are carried by FedEx, and a tracking link "
        "is emailed on dispatch. Exchanges for another size are free while stock lasts.",
    ],
)
SOFTWARE = LLMTestCase(
    input="I am locked out and lost my phone. How do I get back in?",
    retrieval_context=[
        "Accounts are locked for 15 minutes after five failed sign-in attempts. To reset a "
        "password, select Forgot password on the sign-in page. The reset link expires after 24 "
        "hours. Passwords must contain at least 12 characters. Support staff never ask for "
        "passwords.",
        "Two-factor authentication uses an authenticator app. If the device is lost, one of the "
        "recovery codes saved at set-up can be entered instead. A workspace administrator can "
        "also disable two-factor authentication for a member. Single sign-on through Okta is "
        "available on the Enterprise plan. Deleted projects are retained for 60 days.",
    ],
)
ORDER = LLMTestCase(
    input="Hi, this is Priya. Where is my order 48213?",
    retrieval_context=["An order can be cancelled until it leaves the warehouse."],
    tools_called=[
        ToolCall(
            name="look_up_order",
            input_parameters={"order_id": 48213},
            output={
                "status": "shipped",
                "carrier": "DHL",
                "estimatedDelivery": "2026-03-05",
                "items": [{"name": "desk lamp", "quantity": 2}],
                "total": 59.8,
            },
        )
    ],
)
CLINIC = LLMTestCase(
    input="Can I move my appointment, and is there a charge?",
    retrieval_context=[
        "Appointments may be rescheduled through the patient portal up to 48 hours in advance at "
        "no cost. Late cancellations incur a fee of £25. The clinic is open Monday to Friday from "
        "8:00 to 18:00 and is closed on public holidays. Patients should arrive ten minutes early "
        "and bring photo identification. Test results are not given over the telephone."
    ],
)

_SENTENCES = [
    (
        SHOP,
        """
+ You can return unworn items within 30 days of delivery and get a full refund.
+ You have 30 days from delivery to send the jacket back, as long as it is unworn.
+ Since you bought the jacket 10 days ago, you can still return it.
+ Just go to My Orders and print out the prepaid label to begin your return.
+ You won't pay for return shipping in the United States.
+ Once our warehouse gets the parcel, your refund is issued within 5 business days.
+ The money goes back to your original payment method.
+ Unfortunately, we can't accept returns on sale items.
+ If you prefer, you can exchange it for another size for free.
+ Standard shipping is $4.99, and it is free for orders over $50.
+ We'll email you a tracking link when the parcel is dispatched.
+ Delivery normally takes three to seven business days.
- Unworn items can be returned within 60 days of delivery for a full refund.
- Sale items can be returned.
- Standard shipping costs $4.99 and takes 3 to 5 business days.
- Parcels are carried by UPS, and a tracking link is emailed on dispatch.
- We ship to PO boxes.
- We will also send you a voucher for your next order.
- You can also drop the jacket off at any of our stores.
- All jackets come with a lifetime warranty.
- A restocking fee is deducted from every refund.
- A courier will collect the parcel from your home tomorrow.
- Return shipping is not free in the United States.
- Members get free express shipping on all items.
""",
    ),
    (
        SOFTWARE,
        """
+ After five failed attempts, your account is locked for 15 minutes.
+ Click Forgot password on the sign-in page to reset it.
+ The link is valid for 24 hours.
+ Your new password needs to be at least 12 characters long.
+ Since you lost your phone, you can enter one of your saved recovery codes instead.
+ Alternatively, ask your workspace administrator to turn off two-factor authentication for you.
+ Our support staff will never ask you for your password.
+ The Enterprise plan offers single sign-on with Okta.
+ We keep deleted projects for 60 days.
- The reset link expires after 12 hours.
- We can text a backup code to another phone number.
- I have unlocked your account and sent you a temporary password.
- Single sign-on through Okta is available on the Starter plan.
- A workspace administrator cannot disable two-factor authentication for a member.
- Our support team is available around the clock by live chat.
- You can also sign in with your fingerprint.
- Passwords have to be changed every three months.
- Your data is encrypted and backed up daily.
""",
    ),
    (
        ORDER,
        """
+ Your order 48213 has shipped with DHL.
+ Good news, Priya, your order has been shipped.
+ The estimated delivery date is March 5.
+ It should arrive on 5 March 2026.
+ It contains two desk lamps, and the total is $59.80.
+ You can cancel an order only before it leaves our warehouse.
- Your order 48213 has shipped with FedEx.
- The estimated delivery date is March 9.
- The total is $69.80.
- Your order was delayed by a snowstorm.
- I have upgraded you to overnight delivery at no charge.
- The driver will call you an hour before arriving.
""",
    ),
    (
        CLINIC,
        """
+ You can reschedule in the patient portal for free, up to 48 hours before your appointment.
+ If you cancel late, there is a £25 fee.
+ We're open from 8:00 to 18:00, Monday through Friday.
+ Please come ten minutes early and bring a photo ID.
+ We don't give out test results by telephone.
+ The clinic is not open on public holidays.
+ There is no cost if you move it at least 48 hours in advance.
- Late cancellations incur a fee of £48.
- The clinic is open on Saturday mornings too.
- Test results are given over the telephone.
- Parking is free for patients.
- Your insurance will cover the fee.
- The first late cancellation is always waived as a courtesy.
- You will get a reminder by text the day before.
""",
    ),
]
LABELLED = [
    (case.model_copy(update={"actual_output": line[2:]}), line[0] == "+")
    for case, lines in _SENTENCES
    for line in lines.strip().splitlines()
]


def _read_sentence_file():
    """Read blocks of a question (?), its passages (>) and labelled sentences (+ and -)."""
    text = Path(__file__).with_name("support_sentences.txt").read_text(encoding="utf-8")
    for block in text.split("\n\n"):
        question, *lines = block.strip().splitlines()
        passages = [line[2:].replace("\\n", "\n") for line in lines if line[0] == ">"]
        case = LLMTestCase(input=question[2:], retrieval_context=passages)
        for line in lines[len(passages) :]:
            yield case.model_copy(update={"actual_output": line[2:]}), line[0] == "+"


LABELLED += _read_sentence_file()

_PASSAGES = [*SHOP.passages, *SOFTWARE.passages, *CLINIC.passages]
_QUESTIONS = [  # each with the passages that help, by index
    ("I bought a jacket 10 days ago and it is too small. Can I return or exchange it?", {0, 1}),
    ("How long does a refund take?", {0}),
    ("How much is shipping, and do you deliver to a PO box?", {1}),
    ("Hi, my parcel has not turned up and I never got a tracking link. What now?", {1}),
    ("I forgot my password and now my account is locked. Please help!", {2}),
    ("My phone was stolen and it had the authenticator app on it. How do I sign in?", {3}),
    ("Do you support Okta?", {3}),
    ("Something came up at work. Can I move my appointment, and is there a fee?", {4}),
    ("Is the clinic open on Saturday?", {4}),
    ("I deleted a project last week by mistake. Can it be restored?", {3}),
]
RETRIEVED = [
    (LLMTestCase(input=question, retrieval_context=[passage]), index in useful)
    for question, useful in _QUESTIONS
    for index, passage in enumerate(_PASSAGES)
]
