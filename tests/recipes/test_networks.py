import pytest
import torch
from torch import nn

from fairseq_coherence.recipes.networks.generator import RecipeDecoder, RecipeEncoder, number_phrases

PAD, EOS, BAR, SEMICOLON = 1, 2, 4, 5


def literal_states(decoder, tokens, context):
    """Eq. 7 to 9 for one text, on torch's own GRU cell."""
    gru = decoder.gru
    width, size = len(context), gru.hidden_size
    w_2, w_x = gru.from_input.weight.split([width, 3 * size])
    b_1, b_x = gru.from_input.bias.split([width, 3 * size])
    w_candidate, w_1, w_switches = gru.from_state.split([size, width, 2 * size])
    weights = {
        "weight_ih": torch.cat([w_x, gru.from_context], dim=1),
        "weight_hh": torch.cat([w_switches, w_candidate]),
        "bias_ih": b_x,
        "bias_hh": torch.cat([torch.zeros(2 * size), gru.candidate_bias]),
    }
    cell = nn.GRUCell(w_x.size(1) + width, size)
    h, states = decoder.first_state(context), []
    for x in decoder.embedding(tokens):
        a = torch.sigmoid(w_1 @ h + w_2 @ x + b_1)
        z = a * context
        h = torch.func.functional_call(cell, weights, (torch.cat([x, z]), h))
        states.append(h)
    return torch.stack(states)


@pytest.mark.parametrize("lengths", [[3, 6, 1, 6, 4], [1], [2, 2]])
def test_decoder_states_and_gradients_match_equations_7_to_9(lengths):
    torch.manual_seed(0)
    decoder = RecipeDecoder(11, 4, 7, 5, dropout=0).double()
    tokens = torch.randint(11, (len(lengths), max(lengths)))
    context = torch.randn(len(lengths), 7, dtype=torch.double, requires_grad=True)
    fast = decoder(decoder.embedding(tokens), torch.tensor(lengths), context)
    slow = [literal_states(decoder, tokens[row, :length], context[row]) for row, length in enumerate(lengths)]
    slow = nn.utils.rnn.pad_sequence(slow, batch_first=True)
    torch.testing.assert_close(fast, slow)

    leaves = [
        context,
        decoder.embedding.weight,
        *decoder.gru.parameters(),
        *decoder.to_first_state.parameters(),
    ]
    direction = torch.randn_like(fast)
    torch.testing.assert_close(
        torch.autograd.grad(fast, leaves, direction), torch.autograd.grad(slow, leaves, direction)
    )


def test_single_steps_equal_the_full_pass():
    torch.manual_seed(0)
    decoder = RecipeDecoder(11, 4, 7, 5, dropout=0)
    tokens, context = torch.randint(11, (3, 6)), torch.randn(3, 7)
    full = decoder(decoder.embedding(tokens), torch.tensor([6, 6, 6]), context)
    state = decoder.first_state(context)
    for time in range(6):
        state = decoder.step(decoder.embedding(tokens[:, time]), context, state)
        torch.testing.assert_close(state, full[:, time])


def test_encoder_matches_section_3_2_whatever_the_padding():
    torch.manual_seed(0)
    encoder = RecipeEncoder(20, 4, 3, dropout=0)
    recipes = [([6, 7], [[8], [9, 10, 11], [12]]), ([13], []), ([], [[14, 15]])]
    tokens = torch.tensor(
        [
            [6, 7, BAR, 8, SEMICOLON, 9, 10, 11, SEMICOLON, 12, EOS],
            [*[PAD] * 8, 13, BAR, EOS],
            [BAR, 14, 15, EOS, *[PAD] * 7],
        ]
    )
    encoded = encoder(
        tokens, number_phrases(tokens, torch.tensor([BAR, SEMICOLON]), torch.tensor([PAD, EOS]))
    )
    for row, (title, ingredients) in enumerate(recipes):
        g = encoder.title_embedding.weight[title].sum(0)
        bags = [encoder.ingredient_embedding.weight[phrase].sum(0) for phrase in ingredients]
        e = encoder.gru(torch.stack(bags))[1].flatten() if bags else torch.zeros(6)
        torch.testing.assert_close(encoded[row], torch.cat([g, e]))
